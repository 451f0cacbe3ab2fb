"""notebook_browser.py URL TOKEN_FILE CODE: logs in to JupyterLab, and runs a new cell."""

import shutil
import sys
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

url, token_file, code = sys.argv[1:]
options = webdriver.ChromeOptions()
options.binary_location = shutil.which("chromium")
flags = "headless no-sandbox disable-gpu disable-quic no-first-run disable-background-networking"
for flag in [*flags.split(), "disable-component-update", "window-size=1400,900"]:
    options.add_argument(f"--{flag}")
with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:

    def find(selector):
        return WebDriverWait(browser, 120).until(
            lambda _: browser.find_element(By.CSS_SELECTOR, selector)
        )

    browser.get(url)
    find("input[type=password]").send_keys("not the token\n")
    assert "Invalid" in find(".message.error").text
    find("input[type=password]").send_keys(Path(token_file).read_text() + "\n")
    find(".jp-LauncherCard[data-category=Notebook]").click()
    find(".jp-Notebook-ExecutionIndicator[data-status=idle]")
    find(".jp-Cell .cm-content").click()
    ActionChains(browser).send_keys(code).key_down(Keys.SHIFT).send_keys(Keys.ENTER).perform()
    print(find(".jp-OutputArea-executeResult").text)
