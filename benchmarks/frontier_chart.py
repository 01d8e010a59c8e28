"""Draw the figures that `frontier.py` measures."""

from pathlib import Path

TITLES = {"banking77": "Banking77 (encoder: MiniLM)", "sst5": "SST-5 (encoder: DistilBERT)"}
OWN = {
    "fine-tuned": ("fine-tuned encoder", "o"),
    "int8": ("the same in int8", "D"),
    "frozen": ("frozen encoder", "s"),
    "bag": ("bag model", "^"),
    "quantized-bag": ("quantized bag", "v"),
    "distilled": ("distilled bag", "P"),
}
PEERS = {
    "pytorch-bf16": ("PyTorch, bfloat16", "o"),
    "onnx-float32": ("ONNX Runtime, float32", "h"),
    "onnx-int8": ("ONNX Runtime, int8", "D"),
    "character-svm": ("SVM, words and characters", "<"),
    "svm": ("SVM, words", ">"),
    "fasttext": ("fastText, tuned", "X"),
}


def draw(results: dict[str, dict[str, dict[str, float]]], cores: int, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure((10, 3.9), layout="constrained")
    names = [name for name in TITLES if name in results]
    panels = figure.subplots(1, len(names), squeeze=False)[0]
    for axes, name in zip(panels, names, strict=True):
        for systems, colour in ((PEERS, "#e08214"), (OWN, "#2166ac")):
            for system, (label, marker) in systems.items():
                if row := results[name].get(system):
                    style = {"marker": marker, "color": colour, "edgecolor": "white", "linewidth": 0.6, "zorder": 3}
                    axes.scatter(row["texts_a_second"], 100 * row["accuracy"], 75, label=label, **style)
        axes.set(title=TITLES[name], xscale="log", xlabel=f"Texts a second, on {cores} CPU cores")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.margins(0.07)
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Test accuracy, %")
    handles = {
        label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    for systems, title, place in ((OWN, "lightkern", "upper"), (PEERS, "Peers", "lower")):
        labels = [label for label, _ in systems.values() if label in handles]
        options = {"title": title, "title_fontproperties": {"weight": "bold"}, "frameon": False, "alignment": "left"}
        figure.legend([handles[label] for label in labels], labels, loc=f"outside right {place}", **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
