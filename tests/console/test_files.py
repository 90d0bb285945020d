import httpx


def test_the_files_need_no_login_and_are_sent_once(broker):
    with httpx.Client(base_url=broker.http_url, trust_env=False) as http:
        page = http.get("/")
        assert "<title>Tailrace</title>" in page.text
        assert "unsafe" not in page.headers["content-security-policy"]
        script = http.get("/console/views/queues.js")
        assert script.headers["content-type"].startswith("text/javascript")
        assert script.content == http.get("/console/views/queues.js", headers={"accept-encoding": "identity"}).content
        assert (
            http.get("/console/views/queues.js", headers={"if-none-match": script.headers["etag"]}).status_code == 304
        )
        assert http.get("/console/..%2Ffiles.py").status_code == 404
