from collections import Counter

from scripts.fuzz import fuzz, samples


def test_mutated_input_is_read_or_refused(tmp_path):
    files = samples()
    tried = Counter(fuzz(seed, tmp_path, files) for seed in range(300))
    assert len(tried) == len(files) + 1
