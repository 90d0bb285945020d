import re

import httpx


def test_the_files_need_no_login_and_are_kept_only_under_their_version(broker):
    with httpx.Client(base_url=broker.http_url, trust_env=False) as http:
        page = http.get("/")
        assert page.headers["cache-control"] == "no-store"
        assert "unsafe" not in page.headers["content-security-policy"]
        [folder] = re.findall(r'src="(console/\w+)/main.js"', page.text)
        script = http.get(f"{folder}/views/queues.js")
        assert script.headers["content-type"].startswith("text/javascript")
        assert "immutable" in script.headers["cache-control"]
        older = http.get("console/0/views/queues.js", headers={"accept-encoding": "identity"})
        assert (older.content, older.headers["cache-control"]) == (script.content, "no-store")
        assert http.get(f"{folder}/..%2Ffiles.py").status_code == 404
