"""Keeps generated requests from naming any host but this one."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    upstream = case.body.get("upstream") if isinstance(case.body, dict) else None
    if isinstance(upstream, str) and "http" in upstream.lower():
        case.body["upstream"] = "http://127.0.0.1/"
