"""The page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ..conftest import KEY
from ..processes import eventually
from ..tiny import MARKUP


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def locked_page(browser, server):
    with browser.new_page() as page:
        urls, errors = [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        yield page
        assert not errors and all(url.startswith(server.url) and KEY not in url for url in urls)


@pytest.fixture
def page(locked_page):
    enter(locked_page, "API key", KEY)
    locked_page.get_by_label("Model").select_option("reciter")
    return locked_page


def enter(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def test_it_asks_for_the_key(locked_page):
    page = locked_page
    expect(page.get_by_role("alert")).to_have_text("This server needs a key.")
    enter(page, "API key", "wrong")
    expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    enter(page, "API key", KEY)
    expect(page.get_by_role("option")).to_have_text(["chat", "reciter"])
    expect(page.get_by_label("API key")).to_be_hidden()


def test_reasoning_is_apart_and_markup_is_text(page):
    enter(page, "Message", question := f"{MARKUP} Ponder!")
    expect(page.locator(".content")).to_have_text([question, f"It is {MARKUP}"])
    expect(page.locator(".assistant details p")).to_have_text("Two and two.")
    expect(page.locator(".assistant details")).to_be_visible()
    assert page.locator("img, b").count() == 0 and page.title() == "ndview"


def test_a_reply_streams_until_it_is_stopped_and_the_chat_goes_on(page, server):
    enter(page, "Message", "Ramble!")
    expect(page.locator(".assistant")).to_contain_text("On and on. On and on.")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped.")).to_be_visible()
    eventually(lambda: server.metric("ndview_open_requests", KEY) == 0)

    with page.expect_request("**/chat/completions") as sent:
        enter(page, "Message", "Ponder!")
    contents = [message["content"] for message in sent.value.post_data_json["messages"]]
    assert contents == ["Ramble!", page.locator(".content").nth(1).text_content(), "Ponder!"]


def test_a_refused_question_is_not_lost(page):
    page.get_by_label("Model").select_option("chat")
    enter(page, "Message", question := "x" * 3000)
    expect(page.get_by_role("alert")).to_contain_text("the context is 2048")
    expect(page.get_by_label("Message")).to_have_value(question)
    expect(page.locator("article")).to_have_count(0)
