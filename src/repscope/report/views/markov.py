"""A Markov chain: its matrix at each scale, and the parts of its effective information."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import sparse

from repscope.analyses.markov.result import MarkovEI
from repscope.analyses.markov.scales import Scale
from repscope.core.errors import counted
from repscope.report import drawing
from repscope.report.view import View, shows

# More states than this are drawn in blocks, each the flow between runs of neighbouring states.
_MOST_DRAWN = 64
_MOST_GROUPS = 30
_MOST_MEMBERS = 12


def matrices(result: MarkovEI) -> Figure:
    scales = _scales(result)
    page, panels = drawing.panels(len(scales), size=(4.8, 4.0))
    for axes, (name, scale) in zip(panels, scales.items(), strict=True):
        order, borders = np.arange(len(scale.states)), np.array([])
        if name == "micro" and len(scales) > 1:
            place = {state: index for index, state in enumerate(scale.states)}
            groups = result.groups.values()
            order = np.array([place[state] for group in groups for state in group])
            borders = np.cumsum([len(group) for group in groups])[:-1]
        _matrix(axes, scale, order, borders)
        prefix = f"{name}: " if len(scales) > 1 else ""
        axes.set_title(f"{prefix}{counted(len(order), 'state')}, EI {_amount(scale)}")
    return page


def parts(result: MarkovEI) -> Figure:
    scales = _scales(result)
    page, (axes,) = drawing.panels(1, size=(6.0, 1.3 + 0.6 * len(scales)))
    ei = np.array([scale.ei for scale in scales.values()])
    degeneracy = np.array([scale.degeneracy for scale in scales.values()])
    sizes = np.log2([len(scale.states) for scale in scales.values()])
    names = [f"{name}\n{counted(len(scale.states), 'state')}" for name, scale in scales.items()]
    bound = any(scale.lower_bound for scale in scales.values())
    bars = (
        ("EI, at least" if bound else "EI", ei, drawing.COLOURS[0]),
        ("lost to degeneracy", degeneracy, drawing.COLOURS[4]),
        ("noise, or unknown" if bound else "lost to noise", sizes - ei - degeneracy, "#d9d9d9"),
    )
    start = np.zeros(len(scales))
    for title, widths, colour in bars:
        axes.barh(names, widths, 0.6, start, color=colour, label=title)
        start = start + widths
    if result.sampled:
        ends = np.array([[scale.low, scale.high] for scale in scales.values()])
        axes.hlines(names, *ends.T, color="black", label="95% interval")
    axes.set(xlabel="bits", xlim=(0, max(sizes.max(), 1)))
    axes.invert_yaxis()
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    return page


def _scales(result: MarkovEI) -> dict[str, Scale]:
    grouped = result.macro is not None and result.macro is not result.micro
    return {"micro": result.micro} | ({"macro": result.macro} if grouped and result.macro else {})


def _matrix(axes: Axes, scale: Scale, order: np.ndarray, borders: np.ndarray) -> None:
    count = len(order)
    step = -(-count // _MOST_DRAWN)
    blocks = sparse.csr_array((np.ones(count), (order, np.arange(count) // step)))
    flows = (blocks.T @ scale.matrix @ blocks).toarray()
    with np.errstate(invalid="ignore"):  # a state that is never left has no row, and is grey
        grid = flows / flows.sum(1, keepdims=True)
    title = "probability" if step == 1 else f"probability, in blocks of {step:,} states"
    drawing.draw_grid(axes, pd.DataFrame(grid), (0, float(np.nanmax(grid))), title)
    if len(borders) < _MOST_GROUPS:
        for border in borders / step - 0.5:
            axes.axhline(border, color=drawing.COLOURS[5], linewidth=1)
            axes.axvline(border, color=drawing.COLOURS[5], linewidth=1)
    names = [str(scale.states[index]) for index in order[::step]]
    for side in "xy":
        drawing.layer_ticks(axes, names, side, most=16)
    axes.invert_yaxis()
    axes.set(xlabel="next state", ylabel="state now")


def _amount(scale: Scale) -> str:
    return f"{'at least ' * scale.lower_bound}{scale.ei:.3f} bits"


@shows(MarkovEI)
class MarkovView(View[MarkovEI]):
    title = "Effective information"
    plots: ClassVar = {"matrix": matrices, "parts": parts}

    def findings(self) -> list[str]:
        result, micro = self.result, self.result.micro
        count = len(micro.states)
        least = "at least " * micro.lower_bound
        said = [
            f"Effective information is {self._reading(micro)}, of the {np.log2(count):.3f} that "
            f"{counted(count, 'state')} could carry. Determinism is {least}"
            f"{micro.determinism:.3f}, and degeneracy {least}{micro.degeneracy:.3f}."
        ]
        if result.macro is micro:
            said.append(
                "No grouping of the states has more, so there is no causal emergence."
                if result.search == "exact" and not result.sampled
                else "No grouping of the states was shown to have more: no causal emergence was "
                "found."
            )
        elif result.macro:
            said.append(
                f"Grouped into {counted(len(result.states), 'state')}, it is "
                f"{self._reading(result.macro)}. {self._verdict()}"
            )
        if result.search == "heuristic":
            most = (
                "" if result.ceiling is None else f", though none above {result.ceiling:.3f} bits"
            )
            said.append(f"The search was heuristic, so a better grouping may exist{most}.")
        elif result.search and result.macro is not micro:
            subject = "the observed frequencies" if result.sampled else "this chain"
            said.append(f"The search was exact: no grouping of {subject} has more.")
        return said

    def tables(self) -> dict[str, pd.DataFrame]:
        """The coefficients only repeat their columns on another scale, and make a wide table."""
        result, scales = self.result, _scales(self.result)
        table = result.table.drop(columns=["determinism_coefficient", "degeneracy_coefficient"])
        shown = {f"{self.heading}, in bits": table.loc[list(scales)]}
        if len(scales) > 1:
            groups = list(result.groups.items())
            rest = f" (the first {_MOST_GROUPS})" if len(groups) > _MOST_GROUPS else ""
            shown[f"Macro states{rest}"] = pd.DataFrame(
                [(str(name), len(group), _spelt(group)) for name, group in groups[:_MOST_GROUPS]],
                columns=["macro state", "size", "members"],
            )
        return shown

    def figures(self) -> Iterator[tuple[str, Figure]]:
        yield "The chance of each next state.", self.plot("matrix")
        yield "What the states could carry, and where it goes.", self.plot("parts")

    def caveats(self) -> dict[str, str]:
        said = {
            "ei": "What the next state tells about a state set uniformly at random. It is not the "
            "information in the system's own run, which visits some states more than others.",
            "determinism": "log₂ of the number of states, less the rows' mean entropy.",
            "degeneracy": "log₂ of the number of states, less the entropy of the mean row. It is "
            "high where many states lead to the same few.",
            "effectiveness": "EI as a share of log₂ of the number of states.",
        }
        if self.result.macro:
            said["causal_emergence"] = (
                "Macro less micro EI. Setting a macro state picks among its members evenly. A gain "
                "does not show that the macro states form a Markov chain by themselves."
            )
        if self.result.sampled:
            said["low, high"] = (
                "A 95% interval for EI over the states that were seen, if the next state depends "
                "on the present one alone. A hidden cause makes observed steps differ from "
                "interventions."
            )
        return said

    def _reading(self, scale: Scale) -> str:
        if not self.result.sampled or scale.lower_bound:
            return _amount(scale)
        return f"{_amount(scale)} (95% interval {scale.low:.3f} to {scale.high:.3f})"

    def _verdict(self) -> str:
        gain = self.result.table.causal_emergence["macro"]
        low, high = self.result.emergence_interval or (gain, gain)
        span = f" (95% interval {low:z.3f} to {high:z.3f})" if self.result.sampled else ""
        size = "" if np.isnan(gain) else f" of {abs(gain):.3f} bits"
        if low > 1e-9:
            return f"That is causal emergence{size}{span}."
        if high < -1e-9:
            return f"That is a loss{size}{span}, and no causal emergence."
        if self.result.sampled:
            return f"The difference{span} could be sampling noise."
        return "The grouping neither gains nor loses."


def _spelt(members: list[object]) -> str:
    shown = ", ".join(drawing.label(member) for member in members[:_MOST_MEMBERS])
    rest = len(members) - _MOST_MEMBERS
    return shown + (f" and {rest:,} more" if rest > 0 else "")
