import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".venv", "others/python"] },
  js.configs.recommended,
  { ignores: ["apps/**"], languageOptions: { globals: globals.node } },
  // The 402 page's script, when this runs from the root of the repository.
  { files: ["apps/**/*.js"], languageOptions: { globals: globals.browser, sourceType: "script" } },
];
