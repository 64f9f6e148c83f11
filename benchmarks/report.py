"""The size and drawing time of a page, and what each analysis adds to ``rs.inspect``."""

import time

import torch

import repscope as rs
from benchmarks.harness import arguments, related_layers


def processor_time(function, *given, **options):
    start = time.process_time()
    result = function(*given, **options)
    return time.process_time() - start, result


def page(device):
    for depth in (12, 50, 200):
        layers, _ = related_layers(depth, 200, 16)
        named = {f"model.encoder.layers.{i}.mlp.output": rows for i, rows in enumerate(layers)}
        acts = rs.Activations(named, {"sign": layers[0][:, 0] > 0})
        report = rs.inspect(acts, target="sign", device=device)
        seconds, html = processor_time(report.html)
        print(f"{depth} layers: {len(html.encode()) / 1e6:.2f} MB in {seconds:.1f} s")


def analyses(device):
    torch.manual_seed(0)
    for n, dim in ((800, 128), (3000, 768), (20_000, 256)):
        classes = torch.randint(4, (n,))
        rows = torch.randn(n, dim) + 2 * torch.randn(4, dim)[classes] / dim**0.5
        rest, _ = processor_time(rs.inspect, rows, target=classes, device=device)
        information, _ = processor_time(rs.information, rows, classes, device=device)
        print(f"{n:,} by {dim}: geometry and probes {rest:.1f} s, information {information:.1f} s")


CASES = {"page": page, "analyses": analyses}

if __name__ == "__main__":
    parsed = arguments(__doc__, CASES)
    for case in parsed.cases:
        CASES[case](parsed.device)
