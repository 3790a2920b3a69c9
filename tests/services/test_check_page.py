"""The page of a check, in a real browser."""

import pytest

SCRIPT = """
import os
os.environ["KERAS_BACKEND"] = "jax"
import jax, keras, numpy as np
keras.distribution.set_distribution(keras.distribution.DataParallel())
class Boost(keras.layers.Layer):
    def call(self, x):
        return x + (jax.device_count() - 1) * (x - jax.lax.stop_gradient(x))
first, head = keras.layers.Dense(4, name="<img src=x>"), keras.layers.Dense(1, name="head")
model = keras.Sequential([keras.Input([3]), first, Boost(), head], name="net")
model.compile("adam", "mse")
model.fit(np.random.rand(64, 3), np.random.rand(64), batch_size=8)
"""


@pytest.mark.stacks
def test_it_plots_each_layer_against_its_noise(user, browser):
    (user.folder / "job.py").write_text(SCRIPT)
    result = user.stored("check", "job.py", "--devices", "2")
    assert result.code == 1, result.stdout
    browser.get((result.out / "check.html").as_uri())

    def find(selector, within=browser):
        return within.find_elements("css selector", selector)

    assert find("h1")[0].text == "job.py differs from one device on 2 virtual CPU devices."
    assert [line.text[:4] for line in find("pre .faulty i")] == ["12"]
    assert find("pre .faulty")[0].text.endswith("batch_size=8)")
    assert "keras.Sequential" in find("pre")[0].text
    plots = {find("figcaption", plot)[0].text: plot for plot in find("details[open] figure")}
    assert list(plots) == ["all weights together", "net/<img src=x>", "net/head"]
    assert [plot.get_attribute("class") for plot in plots.values()] == ["wrong", "wrong", ""]
    heights = {}
    for title, plot in plots.items():
        noise, points = find(".noise", plot)[0].rect["y"], find("circle", plot)
        assert len(points) == 5
        heights[title] = [(noise - point.rect["y"]) / plot.rect["height"] for point in points]
    assert min(heights["net/<img src=x>"]) > 0.3 > max(heights["net/head"])
    assert (find("img"), browser.get_log("browser")) == ([], [])
