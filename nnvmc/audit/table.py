"""An audit for the terminal."""

from collections.abc import Mapping

from nnvmc.report.table import Table

_HEADING = (
    *("mode", "bias", "noise", "variance", "sampling bias"),
    *("roughness", "of ln|psi|", "E_L ms", "psi ms"),
)


def as_text(report: Mapping[str, object], modes: Mapping[str, Mapping[str, float]]) -> str:
    rows = [
        [
            mode,
            f"{row['bias_mha']:.3f} ± {row['bias_error_mha']:.3f}",
            f"{row['noise_mha']:.3f}",
            f"+{row['added_variance']:.3%}",
            f"{row['sampling_bias_mha']:.3f} ± {row['sampling_bias_error_mha']:.3f}",
            f"{row['roughness_mha']:.4f}",
            f"{row['roughness_log_psi']:.1e}",
            f"{row['local_energy_ms']:.2f}",
            f"{row['log_psi_ms']:.2f}",
        ]
        for mode, row in modes.items()
    ]
    lines = [
        f"{report['molecule']}, {report['ansatz']} after {report['training_steps']:,} steps: "
        f"{report['samples']:,} samples on {report['device']}, {report['kernels']} kernels.",
        f"Errors against float64 in mHa; times for {report['walkers']:,} walkers.",
        Table(_HEADING, rows).as_text(),
    ]
    for mode, row in modes.items():
        if "drift_log_psi" in row:
            lines.append(
                f"{mode}: after a sweep of updates, ln|psi| is off by {row['drift_log_psi']:.1e} "
                f"(median), and by {row['largest_drift_log_psi']:.1e} at most."
            )
        if count := row["not_finite"]:
            lines.append(f"{mode} gave {count:,} values that are not finite, which are left out.")
    return "\n".join(lines)
