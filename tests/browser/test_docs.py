from playwright.sync_api import expect


def test_the_viewer_works_offline_and_sends_a_request(page, gateway):
    page.goto(f"{gateway.url}/docs")
    page.get_by_text("Chat about text, images, sound and video").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("chat.completion")
    expect(page.locator(".errors-wrapper")).to_have_count(0)
