"""The files of one run in a study's folder, and whether they leave work to do."""

from pathlib import Path
from typing import Literal

from sb3_mrlsq.common.storage.atomic import remove_with_drafts
from sb3_mrlsq.experiments.checkpoint import curve_so_far
from sb3_mrlsq.experiments.curve import Curve, read_curve, write_curve
from sb3_mrlsq.experiments.plan import Run
from sb3_mrlsq.experiments.study import checkpoint_path, curve_path

Redo = Literal["changed", "all"]


class RunFiles:
    def __init__(self, folder: Path, run: Run) -> None:
        self.run = run
        self.curve = curve_path(folder, run.settings.env, run.arm, run.seed)
        self.old_curve = self.curve.with_name(f"{self.curve.name}.old")
        # A cluster's workers have other working directories.
        self.checkpoint = checkpoint_path(folder, run.settings.env, run.arm, run.seed).absolute()

    def prepare(self, redo: Redo | None) -> bool:
        """Clear away what ``redo`` rules out, and say whether the run has to train."""
        if self.checkpoint.exists() and (redo == "all" or self._differs(curve_so_far(self.checkpoint), "interrupted", redo)):
            remove_with_drafts(self.checkpoint)
        if self.curve.exists() and (redo == "all" or self._differs(read_curve(self.curve), "finished", redo)):
            # Left in place, it would pass for a new result if the repeat failed or were interrupted.
            self.curve.replace(self.old_curve)
        return self.checkpoint.exists() or not self.curve.exists()

    def finish(self, curve: Curve) -> None:
        write_curve(self.curve, curve)
        self.old_curve.unlink(missing_ok=True)
        remove_with_drafts(self.checkpoint)

    def _differs(self, stored: Curve, state: str, redo: Redo | None) -> bool:
        wanted = self.run.settings
        changes = stored.settings_under(wanted.seconds).changes_to(wanted)
        if changes and redo is None:
            raise ValueError(
                f"The {state} run of {self.run} had other settings: {'; '.join(changes)}. "
                "Pass --redo changed to replace such runs, or keep them by renaming the arm or choosing another folder."
            )
        return bool(changes)
