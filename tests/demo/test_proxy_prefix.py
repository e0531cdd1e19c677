"""The API browser behind a proxy that serves the service under a prefix."""


def test_api_browser_keeps_the_prefix(page, server):
    prefix = f"{server.url}/team/noiseridge"

    def strip_prefix(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace(prefix, server.url)))

    page.route(f"{prefix}/**", strip_prefix)
    page.goto(f"{prefix}/docs")
    page.click("#operations-ridge-ridge .opblock-summary-control")
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/v1/**") as response:
        page.get_by_role("button", name="Execute").click()
    assert (response.value.url, response.value.status) == (f"{prefix}/v1/ridge", 200)
