"""A small visual odometry, which shows what the tracks are worth to a consumer."""
