import json

import keras
import tensorflow as tf

from tests.trainers.programs import common

_, RANK, RANKS = common.arguments()
if RANKS > 1:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    (processor,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def batches(size=common.GLOBAL_BATCH, **options):
    return common.dataset().to_tf(size, shuffle=True, **options)


def experiment(train, stops=(2, 5, 8)):
    """`train` takes a state or None, and returns its steps and the state after each."""
    whole, states = train(None)
    return {"whole": whole, "resumed": [(step, train(json.loads(json.dumps(states[step - 1])))[0]) for step in stops]}


def own_loop(make_data, distribute, counts_steps=True):
    def train(state):
        data, steps, states = make_data(), [], []
        if state:
            data.load_state_dict(state)
        spread = distribute(data)
        for _ in range(state["epoch"] if state else 0, common.EPOCHS):
            for batch in spread:
                parts = [batch] if spread is data else strategy.experimental_local_results(batch)
                steps.append([row for part in parts for row in common.seen(part)])
                states.append(data.state_dict(len(steps) if counts_steps else None))
        return steps, states

    return experiment(train)


def keras_fit(prefetch):
    def train(state):
        steps, states = [], []

        class Model(keras.Model):
            def call(self, inputs):
                return inputs["n"]

            def train_step(self, batch):
                tf.py_function(lambda n, noise: steps.append(common.seen({"n": n, "noise": noise})), batch, [])
                return {}

        data, model = batches(x_keys="n", y_keys="noise"), Model()
        model.compile(jit_compile=False)
        if state:
            data.load_state_dict(state)

        def note_state(batch, logs):
            states.append(data.state_dict(len(steps)))

        save = keras.callbacks.LambdaCallback(on_train_batch_end=note_state)
        first_epoch = state["epoch"] if state else 0
        given = data.prefetch(2) if prefetch else data
        model.fit(given, epochs=common.EPOCHS, initial_epoch=first_epoch, callbacks=[save], shuffle=False, verbose=0)
        return steps, states

    return experiment(train)


def by_function(data):
    return strategy.distribute_datasets_from_function(lambda context: data)


experiments = {"global batches": own_loop(batches, strategy.experimental_distribute_dataset)}
if RANKS > 1:

    def share():
        return batches(common.GLOBAL_BATCH // RANKS, rank=RANK, world_size=RANKS)

    experiments["a share for each worker"] = own_loop(share, by_function)
    halved = [strategy.experimental_local_results(b)[0] for b in strategy.experimental_distribute_dataset(share())]
    first_epoch = experiments["a share for each worker"]["whole"][: common.EPOCH_STEPS]
    assert [row for batch in halved for row in common.seen(batch)] == [row for step in first_epoch for row in step]
else:
    experiments["no strategy"] = own_loop(batches, lambda data: data, counts_steps=False)
    experiments |= {"keras": keras_fit(prefetch=False), "keras, prefetched": keras_fit(prefetch=True)}
common.report(experiments)
