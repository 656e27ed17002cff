"""A picture of one prediction."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from nearlab.files import replacing
from nearlab.models.explain import Explanation
from nearlab.models.scene import Scene, make_scene
from nearlab.report.figures import COLOURS, as_png, short, styled

_OTHER = "#b5b5b5"
_ANNOTATED = 15


def _colouring(scene: Scene) -> tuple[dict[str, Any], Any, list[Any]]:
    """Matplotlib's colour settings, a map from targets to colour values, and the classes that have a colour."""
    if scene.classes is None:
        return {"cmap": "viridis", "vmin": scene.targets.min(), "vmax": scene.targets.max()}, np.asarray, []
    coloured = pd.unique(np.concatenate([scene.targets[scene.neighbors], scene.targets]))[: len(COLOURS)]
    slots = np.full(len(scene.classes), len(COLOURS))
    slots[coloured] = np.arange(len(coloured))
    palette = {"cmap": ListedColormap([*COLOURS, _OTHER]), "vmin": -0.5, "vmax": len(COLOURS) + 0.5}
    return palette, slots.__getitem__, scene.classes[coloured].tolist()


def plot_explanation(explanation: Explanation, path: str | PathLike[str] | None = None) -> Figure:
    """Draw the query and its neighbours, and write a PNG to `path` if one is given.

    With two features the picture has the decision regions and the K-th distance; with more, it is a projection.
    """
    scene = make_scene(explanation)
    palette, shade, labels = _colouring(scene)
    with styled():
        figure = Figure((8.5, 6), layout="constrained")
        axes: Any = figure.subplots()
        legend = [
            (axes.scatter([], [], color=colour), short(label)) for label, colour in zip(labels, COLOURS, strict=False)
        ]
        if scene.classes is not None and len(np.unique(scene.targets)) > len(labels):
            legend.append((axes.scatter([], [], color=_OTHER), "other classes"))
        if (field := scene.field) is not None:
            extent = field.x[0], field.x[-1], field.y[0], field.y[-1]
            axes.imshow(
                shade(field.predictions),
                extent=extent,
                origin="lower",
                aspect="auto",
                alpha=0.2,
                interpolation="nearest",
                **palette,
            )
            axes.contour(
                field.x,
                field.y,
                field.distances,
                [explanation.neighbors["distance"].max()],
                colors="black",
                linestyles="--",
                linewidths=1,
            )
            legend.append((axes.plot([], [], "k--", linewidth=1)[0], "K-th distance"))
        near = scene.points[scene.neighbors]
        dots = axes.scatter(*scene.points.T, c=shade(scene.targets), s=16, alpha=0.6, linewidths=0, **palette)
        axes.scatter(*near.T, c=shade(scene.targets[scene.neighbors]), s=70, edgecolors="black", **palette)
        for point, row in zip(near[:_ANNOTATED], explanation.neighbors["row"], strict=False):
            axes.plot(*np.transpose([scene.query, point]), color="#555", linewidth=0.6, zorder=1)
            axes.annotate(f"{row}", point, (5, 5), textcoords="offset points", fontsize=8)
        legend.append((axes.scatter([], [], s=70, color="white", edgecolors="black"), "neighbour, with its row"))
        legend.append(
            (axes.scatter(*scene.query, marker="*", s=240, color="black", edgecolors="white", zorder=5), "query")
        )
        if scene.classes is None:
            figure.colorbar(dots, label="target")
        title = f"Predicted: {short(explanation.prediction_text, 50)} (K = {explanation.k})"
        note = "" if scene.field is not None else f"\n{scene.caveat}"
        axes.set(xlabel=short(scene.names[0], 60), ylabel=short(scene.names[1], 60), title=title + note)
        figure.legend(*zip(*legend, strict=True), loc="outside lower center", ncols=4)
        if path is not None:
            with replacing(Path(path)) as file:
                file.write(as_png(figure))
    return figure
