"""browser.py URL TOKEN_FILE ADDRESS...: logs in to Ray's dashboard, and waits for these nodes."""

import os
import shutil
import sys
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

url, token_file, *addresses = sys.argv[1:]
options = webdriver.ChromeOptions()
options.binary_location = shutil.which("chromium")
flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
for flag in [*flags.split(), "disable-component-update", *["no-sandbox"] * (os.geteuid() == 0)]:
    options.add_argument(f"--{flag}")
with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:

    def text():
        return browser.find_element(By.TAG_NAME, "body").get_attribute("textContent")

    browser.get(f"{url}/#/cluster")
    wait = WebDriverWait(browser, 120)
    field = wait.until(lambda _: browser.find_element(By.CSS_SELECTOR, "input[type=password]"))
    assert not any(address in text() for address in addresses)
    field.send_keys(Path(token_file).read_text() + "\n")
    wait.until(lambda _: all(address in text() for address in addresses))
    print(text().count("ALIVE"))
