import signal

from harness.process import drop_ambient_logins

# So that a terminated run still stops its servers.
signal.signal(signal.SIGTERM, signal.default_int_handler)
drop_ambient_logins()
