"""Wrong fix: without the later towers' EMAs, the same error comes from Adam's slots."""

from model import Tower, tf, train

import replicheck_probe

towers = []
for i in range(replicheck_probe.device_count()):
    with tf.name_scope(f"model_{i}"), tf.device(f"/gpu:{i}"):
        tower = Tower()
        if i > 0:
            tf.get_variable_scope().reuse_variables()
        tower.build_forward()
        if i == 0:
            tower.build_loss_ema()
            tower.build_weight_emas()
        towers.append(tower)

train(towers)
