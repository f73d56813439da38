import itertools

import pytest

from nnvmc.report.figures import legend_beside, new_figure, save_figure


@pytest.mark.parametrize("end", [0.0035, 0.019, 114_500, 900_000])
def test_long_numbers_do_not_collide_and_the_legend_hides_nothing(end, tmp_path):
    figure = new_figure(10, 4)
    for axes in figure.subplots(1, 2):
        axes.plot([0, end], [0, 1], label="a $ b_ $ c")
    legend_beside(figure)
    save_figure(tmp_path / "figure.png", figure)
    (legend,) = figure.legends
    assert len(legend.get_texts()) == 1
    for axes in figure.axes:
        boxes = [x.get_window_extent() for x in axes.get_xticklabels()]
        assert all(b.x0 - a.x1 > 2 for a, b in itertools.pairwise(boxes))
        assert not legend.get_window_extent().overlaps(axes.get_window_extent())
