<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="replicheck" tests="2" failures="1" errors="0" skipped="0">
    <testcase classname="fit.py" name="script/tf2.22-keras3.16-jax0.12.1/1-cpu" time="12.470" />
    <testcase classname="fit.py" name="script/tf2.22-keras3.16-jax0.12.1/2-cpu" time="12.514">
      <failure type="broken" message="broken: fit at fit.py:10, step 0: the gradient of sequential/dense/kernel is 2.00x that on one device (the device count)&#10;fit at fit.py:10, step 0: the logged loss is 2.00x that on one device (the device count): 5.04608 for 2.52304">rerun: replicheck check fit.py --stack tf2.22-keras3.16-jax0.12.1 --devices 1,2 --env LEARNING_RATE=0.1 --step train_step --steps 2 --deadline 300 --rtol 0.001</failure>
    </testcase>
  </testsuite>
</testsuites>
