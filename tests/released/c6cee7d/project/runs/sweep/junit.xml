<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="replicheck" tests="2" failures="1" errors="0" skipped="0">
    <testcase classname="sweep-jax" name="7484f7ab" time="0.000">
      <failure type="differs" message="differs: lax.reduce_window(x, -np.inf, lax.max, (3, 2), (1, 1), &quot;SAME&quot;), jax.grad: result/0 is off by 48.7% from that on one device (norm 0.88x)">rerun: python findings/7484f7ab.py</failure>
    </testcase>
    <testcase classname="sweep-jax" name="programs" time="0.000" />
  </testsuite>
</testsuites>
