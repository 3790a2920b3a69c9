"""Wrong fix: a scope for each tower ends the error, and the sharing of weights with it."""

from model import Tower, tf, train

import replicheck_probe

towers = []
for i in range(replicheck_probe.device_count()):
    with tf.name_scope(f"model_{i}"), tf.device(f"/gpu:{i}"):
        tower = Tower()
        with tf.variable_scope(f"tower_{i}"):
            tower.build_forward()
        tower.build_loss_ema()
        if i == 0:
            tower.build_weight_emas()
        towers.append(tower)

train(towers)
