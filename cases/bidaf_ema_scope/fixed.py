"""Reuse is on for the forward pass of the later towers, and for nothing else."""

from model import Tower, tf, train

import replicheck_probe

towers = []
for i in range(replicheck_probe.device_count()):
    with tf.name_scope(f"model_{i}"), tf.device(f"/gpu:{i}"):
        tower = Tower()
        with tf.variable_scope(tf.get_variable_scope(), reuse=i > 0):
            tower.build_forward()
        tower.build_loss_ema()
        if i == 0:
            tower.build_weight_emas()
        towers.append(tower)

train(towers)
