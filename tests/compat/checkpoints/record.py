"""Writes `saved/` with real TensorFlow. Run it once with 1.15, and then once with 1.1.

With 1.15 it also needs cramjam and google-crc32c. Checkpoints are saved in a temporary folder and
then moved, so their `checkpoint` files are stale.
"""

import glob
import gzip
import os
import shutil
import tempfile

import numpy as np
import programs
import tensorflow as tf

SAVED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "saved")


def move(folder, name):
    shutil.rmtree(os.path.join(SAVED, name), ignore_errors=True)
    shutil.move(folder, os.path.join(SAVED, name))


def save(session, name, **options):
    folder = tempfile.mkdtemp()
    tf.train.Saver(**options).save(session, os.path.join(folder, "model"), write_meta_graph=False)
    move(folder, name)


def start():
    session = tf.Session(config=tf.ConfigProto(device_count={"CPU": 2}))
    session.run(tf.global_variables_initializer())
    return session


def unlike_the_start(program, index, value):
    """A variable that is left as it was, or that gets another's value, must fail the tests."""
    if program is programs.dtypes:
        return programs.numbers(value.shape, 0, value.dtype.name) if value.ndim else 2.5
    return value + (index + 1) / 64 if value.ndim else value


def record(program):
    """Save after three steps. Keep the values, in the order of creation, then and two steps on."""
    is_sharded = program is programs.partitioned
    step = (program(tf, second_device="/cpu:1") if is_sharded else program(tf))()
    session, values = start(), {}
    for index, variable in enumerate(tf.global_variables()):
        variable.load(unlike_the_start(program, index, session.run(variable)), session)
    for number in range(1, 6):
        session.run(step)
        if number == 3:
            save(session, program.__name__, sharded=is_sharded)
        if number in (3, 5):
            for index, value in enumerate(session.run(tf.global_variables())):
                values[f"{program.__name__} {number} {index}"] = value
    return values


def record_foreign():
    """Dtypes that no variable of minigraph's has, beside one that it has."""
    arrays = {name: programs.numbers((3,), dtype=name) for name in programs.FOREIGN}
    tensors = {name: tf.constant(array) for name, array in arrays.items()}
    tensors["strings"], tensors["w"] = tf.constant(programs.STRINGS), tf.constant([1.0, 2.0])
    tensors["bfloat16"] = tf.cast(tensors["w"], tf.bfloat16)
    save_tensors("foreign", tensors)
    reader = tf.train.load_checkpoint(os.path.join(SAVED, "foreign", "model"))
    with open(os.path.join(SAVED, "foreign", "debug_string"), "wb") as file:
        file.write(reader.debug_string())


def save_tensors(name, tensors):
    folder = tempfile.mkdtemp()
    op = tf.raw_ops.SaveV2(
        prefix=os.path.join(folder, "model"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )
    start().run(op)
    move(folder, name)


def record_many():
    save_tensors("many", {programs.long_name(n): tf.constant(n) for n in range(programs.MANY)})
    (index,) = glob.glob(os.path.join(SAVED, "many", "*.index"))
    with open(index, "rb") as plain, open(index + ".gz", "wb") as small:
        small.write(gzip.compress(plain.read()))
    os.remove(index)


def record_one_part():
    parts = list(programs.cut_variable(tf, "w", programs.numbers((4,)), 2))
    save(start(), "one_part", var_list=parts[:1])


def record_v1():
    tf.Variable([1.0, 2.0], name="w")
    save(start(), "v1", write_version=1)


def record_layers(name):
    for n in range(30):
        tf.Variable(programs.numbers((2,), n), name=f"layer_{n}/attention/kernel")
    tf.Variable(programs.STRINGS, name="strings")
    save(start(), name, sharded=True)


def record_snappy():
    """Neither version compresses an index, but 1.15 must read this one, which Snappy has."""
    import cramjam
    import forging

    record_layers("snappy")
    with open(os.path.join(SAVED, "snappy", "model.index"), "r+b") as file:
        block = bytes(cramjam.snappy.compress_raw(forging.first_block(file.read())))
        file.seek(0)
        file.truncate(file.write(forging.table_of(block, compression=1)))
    strings = tf.train.load_variable(os.path.join(SAVED, "snappy", "model"), "strings")
    assert (strings == programs.STRINGS).all()


def in_new_graph(function, *arguments):
    with tf.Graph().as_default():
        tf.set_random_seed(0)
        return function(*arguments)


if tf.__version__.startswith("1.1."):
    in_new_graph(record_layers, "version_1_1")
else:
    os.makedirs(SAVED, exist_ok=True)
    expected = {}
    for each in programs.PROGRAMS:
        expected.update(in_new_graph(record, each))
    np.savez_compressed(os.path.join(SAVED, "expected.npz"), **expected)
    for each in (record_foreign, record_many, record_one_part, record_v1, record_snappy):
        in_new_graph(each)
