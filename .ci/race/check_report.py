"""Opens a `trueup race` report in headless Chromium, and checks what a reader would see.

Usage: check_report.py REPORT.html STEP_NAME, for a report with a finding under lag. STEP_NAME holds markup.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright


def main(report: Path, step_name: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests: list[str] = []
        complaints: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.resolve().as_uri())

        expect(page.locator("h1")).to_contain_text("found in")
        finding = page.locator("section", has=page.get_by_role("heading", name="Race under lag on pods"))
        expect(finding.locator("h2")).to_contain_text(step_name)
        expect(page.locator("img, script")).to_have_count(0)
        expect(finding.locator(".story li")).to_contain_text(["create pods/", "is withheld", "one too many"])
        expect(finding.locator("svg text")).to_contain_text(["Operator", "Watch", "Server"])
        assert finding.locator("svg .withheld").count() > 0, "the chart shows no withheld event"
        expect(finding.locator("td.faulted", has_text="s late").first).to_be_visible()

        finding.locator("summary").click()
        expect(finding.locator("table")).to_be_hidden()

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, "the page is wider than a phone"
        assert len(requests) == 1, f"the page isn't self-contained: {requests}"
        assert not complaints, complaints


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
