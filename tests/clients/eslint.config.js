import js from "@eslint/js";
import globals from "globals";

export default [{ ignores: [".venv", "others/python"] }, js.configs.recommended, { languageOptions: { globals: globals.node } }];
