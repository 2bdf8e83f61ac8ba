// SPDX-License-Identifier: GPL-2.0
// A PWM chip without outputs, so that the tests can use the real sysfs PWM interface.
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/pwm.h>

static int pwm_sim_apply(struct pwm_chip *chip, struct pwm_device *pwm, const struct pwm_state *state)
{
	return 0;
}

static const struct pwm_ops ops = { .apply = pwm_sim_apply, .owner = THIS_MODULE };
static struct pwm_chip chip = { .ops = &ops, .npwm = 4 };

static int __init pwm_sim_init(void)
{
	struct platform_device *device = platform_device_register_simple("pwm-sim", PLATFORM_DEVID_NONE, NULL, 0);

	if (IS_ERR(device))
		return PTR_ERR(device);
	chip.dev = &device->dev;
	return pwmchip_add(&chip);
}

module_init(pwm_sim_init);
MODULE_LICENSE("GPL");
