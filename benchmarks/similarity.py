"""What sharing work between measures and pairs saves: python -m benchmarks.similarity"""

import torch
from ckatorch import cka_base

import repscope as rs
from benchmarks.harness import arguments, in_fresh_process, related_layers, timed

SIX = ["cka", "cca", "svcca", "pwcca", "linear_regression", "bures"]


def six_by_definition(x, y):
    """One pair in float64, with QR for the bases and SVD for the rest."""
    x, y = (z.double() - z.double().mean(0) for z in (x, y))
    qx, qy = torch.linalg.qr(x).Q, torch.linalg.qr(y).Q
    left, rho, _ = torch.linalg.svd(qx.T @ qy)
    weights = ((qx @ left).T @ x).abs().sum(1)

    def leading(z):
        u, s, _ = torch.linalg.svd(z, full_matrices=False)
        return u[:, : int((s.square().cumsum(0) < 0.99 * s.square().sum()).sum()) + 1]

    cross = x.T @ y
    return {
        "cka": cross.square().sum() / (x.T @ x).norm() / (y.T @ y).norm(),
        "cca": rho.mean(),
        "svcca": torch.linalg.svdvals(leading(x).T @ leading(y)).mean(),
        "pwcca": weights @ rho / weights.sum(),
        "linear_regression": (qy.T @ x).square().sum() / x.square().sum(),
        "bures": torch.linalg.svdvals(cross).sum() / x.norm() / y.norm(),
    }


def six(device):
    a, b = related_layers(12, 4096, 768, device)
    ours, result = timed(lambda: rs.compare(a, b, SIX, device=device))
    times, errors = [], []
    for i, j in ((0, 0), (0, 11), (5, 7), (11, 11)):
        seconds, expected = timed(lambda i=i, j=j: six_by_definition(a[i], b[j]))
        times.append(seconds)
        errors += [abs(result.matrix(name).iloc[i, j] - float(expected[name])) for name in SIX]
    theirs = 144 * min(times)
    print(
        f"six measures, 12×12, n = 4,096, d = 768: {ours:.1f} s; pair by pair {theirs:.0f} s "
        f"(the best of 4 pairs, times 144): {theirs / ours:.1f}×; error {max(errors):.0e}"
    )


def rbf(device):
    a, b = related_layers(6, 4096, 768, device)
    ours, result = timed(lambda: rs.compare(a, b, "cka_rbf", device=device))
    pair, expected = timed(lambda: cka_base(a[0], b[5], kernel="rbf"), 2)
    error = abs(result.matrix().iloc[0, 5] - float(expected))
    print(
        f"cka_rbf, 6×6, n = 4,096, d = 768: {ours:.1f} s; ckatorch {36 * pair:.0f} s (one pair, "
        f"times 36): {36 * pair / ours:.0f}×; difference {error:.0e}"
    )


def rbf_memory(device, layers=1):
    seconds, peak = in_fresh_process(
        f"rs.compare(a, b, 'cka_rbf', device={device!r})",
        "import repscope as rs; from benchmarks.harness import related_layers\n"
        f"a, b = related_layers({layers}, 30_000, 768)",
    )
    print(
        f"cka_rbf, {layers}×{layers}, n = 30,000, d = 768: {seconds:.0f} s, "
        f"peak {peak / 1e9:.2f} GB with the input"
    )


def permutations(device):
    for dim in (768, 256, 64):
        a, b = related_layers(12, 1000, dim, device)
        plain = timed(lambda a=a, b=b: rs.compare(a, b, device=device), 5)[0]
        tested = timed(lambda a=a, b=b: rs.compare(a, b, permutations=200, device=device), 2)[0]
        print(
            f"200 permutations, 12×12, n = 1,000, d = {dim}: {tested:.1f} s, "
            f"or {tested / plain:.0f} plain runs"
        )


CASES = {
    "six": six,
    "rbf": rbf,
    "rbf-memory": rbf_memory,
    "rbf-memory-grid": lambda device: rbf_memory(device, 6),
    "permutations": permutations,
}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for case in options.cases:
        CASES[case](options.device)
