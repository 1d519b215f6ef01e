"""Whether the two sides' results agree, over all the pairs."""

from perfnb.equivalence.frozen import combined, unchecked
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.revisions.kernel_pair import Match
from perfnb.revisions.results import compare_labels, read_results


class Agreement:
    def __init__(self, match: Match, options: Options) -> None:
        self._match, self._options = match, options
        self._answers: dict[str, Outputs] = {}
        self._unsteady: dict[str, str] = {}
        self._obstacle = Reason(Kind.NO_RESULT_ON_BOTH_SIDES)
        self.reference: str | None = None
        """The file with the first baseline's results."""

    def add(self, files: tuple[str, str]) -> None:
        old, new = map(read_results, files, self._match)
        self._obstacle = old.obstacle or new.obstacle or self._obstacle
        for label, answer in compare_labels(old, new, self._options).items():
            known = self._answers.setdefault(label, answer)
            if answer.state == "different" and known.state != "different":
                self._answers[label] = answer
        # What differs from one baseline process to the next is not the change's doing.
        if self.reference and any(answer.state == "different" for answer in self._answers.values()):
            again = compare_labels(read_results(self.reference, self._match[0]), old, self._options)
            self._unsteady |= {
                label: each.detail for label, each in again.items() if each.state == "different"
            }
        self.reference = self.reference or files[0]

    def refuse(self, cause: Reason) -> None:
        self._obstacle = cause

    @property
    def outputs(self) -> Outputs:
        answers = [
            unchecked(Reason(Kind.BASELINE_VARIES, detail=self._unsteady[label]))
            if answer.state == "different" and label in self._unsteady
            else answer
            for label, answer in self._answers.items()
        ]
        return combined(answers) if answers else unchecked(self._obstacle)
