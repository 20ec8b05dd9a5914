"""The attack's page, in a browser."""

from playwright.sync_api import expect

from tests.eval.attack.samples import HOSTILE, SCENES, attack


def test_a_find_plays_beside_its_original_and_its_witness(visit, tmp_path):
    attacks = attack({HOSTILE: "constant_velocity"}, SCENES[2:4], tmp_path, budget=32, report=True)
    page = visit((tmp_path / "report.html").as_uri())
    expect(page.locator("#findings h3")).to_contain_text(
        f"{HOSTILE} crashes in a variant of 2 of the 2 scenes"
    )
    page.locator("#finds").get_by_role("link", name=HOSTILE).click()
    expect(page.locator(".player figcaption b")).to_have_text(["Original", "Find", "Witness"])
    page.keyboard.press("End")
    crash = f"Ego hits a cyclist at {attacks.finds['crash_time'].iloc[1]:.1f} s"
    expect(page.locator(".player .picture p:visible")).to_have_text([crash])
