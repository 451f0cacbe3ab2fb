"""The plot of time against hosts."""

import matplotlib.pyplot as plt


def write_plot(path, times):
    """`times` has each command's seconds, by the number of hosts."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "scale"})
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for name, seconds in times.items():
        axes.plot(list(seconds), list(seconds.values()), marker="o", label=name)
    axes.set(xlabel="Hosts, all on one two-core machine", ylabel="Seconds", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
