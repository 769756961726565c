import pytest

from tests.behaviour.web.console.browser import chromium


@pytest.fixture(scope="session")
def browser():
    with chromium() as run:
        yield run


@pytest.fixture
async def do(browser, serve_http, spawn):
    """It leaves the page before the servers stop, so that the page does not keep calling them."""
    yield browser
    await browser("await page.goto('about:blank')")
