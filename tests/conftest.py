import signal

# So that a terminated run still stops its servers.
signal.signal(signal.SIGTERM, signal.default_int_handler)
