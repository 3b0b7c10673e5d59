"""`tf.contrib.learn.preprocessing`. The expected words and numbers are TensorFlow 1.15's."""

import os
import pickle
import sys
import types

import numpy as np
import pytest

from minigraph.errors import DataLossError

TEXTS = [
    "the cat sat on the mat, don't it-self",
    "HTTPServer camelCase A BC x_1 3.14 naïve 'q' Hello-World McDonald's",
    "zebra the cat zebra a a",
]


@pytest.fixture
def preprocessing(tf):
    return tf.contrib.learn.preprocessing


@pytest.mark.parametrize(
    ("min_frequency", "size", "expected"),
    [
        (0, 23, [[1, 2, 3, 4, 1, 5], [8, 9, 10, 11, 12, 13], [21, 1, 2, 21, 22, 22]]),
        (1, 5, [[1, 3, 0, 0, 1, 0], [0] * 6, [4, 1, 3, 4, 2, 2]]),
        (2, 2, [[1, 0, 0, 0, 1, 0], [0] * 6, [0, 1, 0, 0, 0, 0]]),
    ],
)
def test_words_get_tensorflows_numbers(preprocessing, min_frequency, size, expected):
    processor = preprocessing.VocabularyProcessor(6, min_frequency)
    rows = np.array(list(processor.fit_transform(TEXTS)))
    assert rows.tolist() == expected and rows.dtype == np.int64
    assert len(processor.vocabulary_) == size


def test_capitals_split_a_word_only_at_its_start(preprocessing):
    [words] = preprocessing.tokenizer(["ABc ABCd AB1 aB AbCd AB-c I'm ABÉ 3.14"])
    assert " ".join(words) == "ABc AB Cd AB 1 aB Ab Cd AB -c I'm AB É 3 14"


def test_a_restored_processor_knows_the_same_words_and_learns_no_more(preprocessing, tmp_path):
    preprocessing.VocabularyProcessor(3, 1).fit(TEXTS).save(tmp_path / "words")
    processor = preprocessing.VocabularyProcessor.restore(tmp_path / "words")
    rows = list(processor.transform(["new cat"]))
    assert rows[0].tolist() == [0, 3, 0]
    assert list(processor.reverse(rows)) == ["<UNK> cat <UNK>"]


def test_trimming_drops_the_words_at_both_limits(preprocessing):
    vocabulary = preprocessing.CategoricalVocabulary()
    for word, count in {"d": 3, "b": 1, "c": 5, "a": 3, "<UNK>": 4}.items():
        vocabulary.add(word, count)
    vocabulary.trim(1, 5)
    assert vocabulary._mapping == {"<UNK>": 0, "a": 1, "d": 2}


PROGRAM = """
calls = []

def letters(texts):
    calls.append(texts)
    return map(list, texts)
"""


@pytest.fixture
def program(monkeypatch):
    exec(PROGRAM, vars(module := types.ModuleType("program")))
    monkeypatch.setitem(sys.modules, "program", module)
    return module


def test_the_programs_tokenizer_and_numpys_numbers_are_kept(preprocessing, program, tmp_path):
    processor = preprocessing.VocabularyProcessor(np.int64(3), tokenizer_fn=program.letters)
    processor.vocabulary_.add(np.str_("z"))
    processor.fit(["ab"]).save(path := tmp_path / "words")
    (row,) = preprocessing.VocabularyProcessor.restore(path).transform(["baz"])
    assert row.tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    "module",
    ["minigraph.contrib.preprocessing", "tensorflow.contrib.learn.python.learn.preprocessing.text"],
)
def test_a_file_of_a_release_or_of_tensorflow_names_another_module(preprocessing, tmp_path, module):
    content = pickle.dumps(preprocessing.VocabularyProcessor(2).fit(["a b"]), protocol=3)
    content = content.replace(b"minigraph.compat.contrib.preprocessing", module.encode())
    (path := tmp_path / "words").write_bytes(content)
    (row,) = preprocessing.VocabularyProcessor.restore(path).transform(["b a"])
    assert row.tolist() == [2, 1]


def test_restoring_calls_nothing_that_the_file_names(preprocessing, program, tmp_path):
    class Call:
        def __init__(self, function):
            self.function = function

        def __reduce__(self):
            return self.function, (str(tmp_path / "made"),)

    from_the_library = preprocessing.VocabularyProcessor(1, tokenizer_fn=os.makedirs)
    contents = map(pickle.dumps, [Call(os.mkdir), Call(program.letters), from_the_library, [1]])
    for content in [*contents, b"", b"cthis\nx\n."]:
        (path := tmp_path / "words").write_bytes(content)
        with pytest.raises(DataLossError, match="words is damaged"):
            preprocessing.VocabularyProcessor.restore(path)
    assert (os.listdir(tmp_path), program.calls, "this" in sys.modules) == (["words"], [], False)
