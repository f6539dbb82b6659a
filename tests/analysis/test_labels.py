from spgd.analysis.labels import Labels
from spgd.study.cell import Optimizer


def test_one_study_does_not_change_the_labels_of_another():
    lion, sophia, soap = (Optimizer(name="", path="", label=x) for x in ("Lion", "Sophia", "SOAP"))
    first, second = Labels({"a": lion, "b": sophia}), Labels({"b": soap})
    assert [labels.optimizer("b") for labels in (first, second)] == ["Sophia", "SOAP"]
    assert first.colour("a") == second.colour("b") != first.colour("b")
    assert (first.optimizer("adam"), first.colour("adam")) == ("Adam", second.colour("adam"))
