"""A Markov chain's effective information, at the micro and the macro scale."""

import numpy as np
import pandas as pd

from repscope.analyses.markov.result import MarkovEI
from repscope.analyses.markov.scales import Scale
from repscope.core.errors import counted
from repscope.report.names import label
from repscope.report.view import view
from repscope.stats import claims

_MOST_GROUPS = 30
_MOST_MEMBERS = 12
_CAVEATS = {
    "ei": "What the next state tells about a state set uniformly at random. It is not the "
    "information in the system's own run, which visits some states more than others.",
    "determinism": "log₂ of the number of states, less the rows' mean entropy.",
    "degeneracy": "log₂ of the number of states, less the entropy of the mean row. It is "
    "high where many states lead to the same few.",
    "effectiveness": "EI as a share of log₂ of the number of states.",
    "causal_emergence": "Macro less micro EI. Setting a macro state picks among its members "
    "evenly. A gain does not show that the macro states form a Markov chain by themselves.",
    "low, high": "A 95% interval for EI over the states that were seen, if the next state depends "
    "on the present one alone. A hidden cause makes observed steps differ from interventions.",
}


def scales_of(result: MarkovEI) -> dict[str, Scale]:
    micro, macro = result.micro, result.macro
    return {"micro": micro} if macro is None or macro is micro else {"micro": micro, "macro": macro}


def amount(scale: Scale) -> str:
    return f"{'at least ' * scale.lower_bound}{scale.ei:.3f} bits"


def findings(result: MarkovEI) -> list[str]:
    micro, count = result.micro, len(result.micro.states)
    least = "at least " * micro.lower_bound
    said = [
        f"Effective information is {_reading(result, micro)}, of the {np.log2(count):.3f} that "
        f"{counted(count, 'state')} could carry. Determinism is {least}"
        f"{micro.determinism:.3f}, and degeneracy {least}{micro.degeneracy:.3f}."
    ]
    if result.macro is micro:
        said.append(
            "No grouping of the states has more, so there is no causal emergence."
            if result.search == "exact" and not result.sampled
            else "No grouping of the states was shown to have more: no causal emergence was found."
        )
    elif result.macro:
        states, macro = counted(len(result.states), "state"), _reading(result, result.macro)
        said.append(f"Grouped into {states}, it is {macro}. {_verdict(result)}")
    if result.search == "heuristic":
        most = "" if result.ceiling is None else f", though none above {result.ceiling:.3f} bits"
        said.append(f"The search was heuristic, so a better grouping may exist{most}.")
    elif result.search and result.macro is not micro:
        chain = "the observed frequencies" if result.sampled else "this chain"
        said.append(f"The search was exact: no grouping of {chain} has more.")
    return said


def tables(result: MarkovEI, heading: str) -> dict[str, pd.DataFrame]:
    """The coefficients only repeat their columns on another scale, and make a wide table."""
    scales = scales_of(result)
    table = result.table.drop(columns=["determinism_coefficient", "degeneracy_coefficient"])
    shown = {f"{heading}, in bits": table.loc[list(scales)]}
    if len(scales) > 1:
        groups = list(result.groups.items())
        rest = f" (the first {_MOST_GROUPS})" if len(groups) > _MOST_GROUPS else ""
        rows = [(str(name), len(group), _spelt(group)) for name, group in groups[:_MOST_GROUPS]]
        columns = ["macro state", "size", "members"]
        shown[f"Macro states{rest}"] = pd.DataFrame(rows, columns=columns)
    return shown


def caveats(result: MarkovEI) -> dict[str, str]:
    return {name: text for name, text in _CAVEATS.items() if name.split(",")[0] in result.table}


def _reading(result: MarkovEI, scale: Scale) -> str:
    if not result.sampled or scale.lower_bound:
        return amount(scale)
    return f"{amount(scale)} (95% interval {scale.low:.3f} to {scale.high:.3f})"


def _verdict(result: MarkovEI) -> str:
    gain = result.table.causal_emergence["macro"]
    low, high = result.emergence_interval or (gain, gain)
    span = f" (95% interval {low:z.3f} to {high:z.3f})" if result.sampled else ""
    size = "" if np.isnan(gain) else f" of {abs(gain):.3f} bits"
    if (sign := claims.sign(low, high)) > 0:
        return f"That is causal emergence{size}{span}."
    if sign < 0:
        return f"That is a loss{size}{span}, and no causal emergence."
    if result.sampled:
        return f"The difference{span} could be sampling noise."
    return "The grouping neither gains nor loses."


def _spelt(members: list[object]) -> str:
    shown = ", ".join(label(member) for member in members[:_MOST_MEMBERS])
    rest = len(members) - _MOST_MEMBERS
    return shown + (f" and {rest:,} more" if rest > 0 else "")


view(MarkovEI, title="Effective information", findings=findings, tables=tables, caveats=caveats)
