"""What several browser tests do."""

from tests.web.scene import command


def asks(text, name="run"):
    return {"ask": {"call": command(text, name)}}


def waiting_sessions(daemon, *commands):
    """One new session for each command, which waits for leave to run it."""
    sessions = []
    for text in commands:
        sessions.append(daemon.session(asks(text)))
        daemon.until_state(sessions[-1], "needs-you")
    return sessions


def still_waiting(daemon):
    return [item["summary"] for item in daemon.waiting()]


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def stop_time(page):
    """From the next page load on, the page's clock moves only when the test moves it."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def answers_sent(page):
    """Returns a function that counts the answers which the page has sent since."""
    page.evaluate("""() => {
        const real = fetch;
        window.answers = [];
        window.fetch = (url, how) => (url.endsWith("/answer") && answers.push(url), real(url, how));
    }""")
    return lambda: page.evaluate("answers.length")
