import numpy as np
from PIL import Image

from milhead import plots
from milhead.stopping import Checkpoint


def history(val_maps):
    return [
        Checkpoint(10 * at, at, 1 / at, each, [1, at, 99]) for at, each in enumerate(val_maps, 1)
    ]


def test_the_mean_lasts_as_long_as_every_run():
    figure = plots._draw({"learned": [history([0.2, 0.4]), history([0.4, 0.8, 0.9])]}, "")
    short, long, mean = (line.get_xydata() for line in figure.axes[0].lines)
    assert (len(short), len(long)) == (2, 3)
    np.testing.assert_allclose(mean, [[10, 0.3], [20, 0.6]])
    assert figure.axes[2].lines[-1].get_ydata().tolist() == [1, 2]


def test_twenty_methods_each_have_a_colour_of_their_own_in_some_row():
    names = [f"_method {at}" for at in range(20)]
    figure = plots._draw({name: [history([0.5, 0.6])] for name in names}, "")
    legends = [axes.get_legend() for axes in figure.axes if axes.get_legend()]
    assert [text.get_text() for legend in legends for text in legend.get_texts()] == names
    for legend in legends:
        assert len({line.get_color() for line in legend.get_lines()}) == len(legend.get_lines())


def test_names_that_are_bad_mathtext_and_missing_validation_still_plot(tmp_path):
    curves = {r"$\nope{$": [history([None, None])], "empty": [[]]}
    plots.save_learning_curves(curves, tmp_path / "curves.png", r"$\frac$")
    assert np.asarray(Image.open(tmp_path / "curves.png")).std() > 0
