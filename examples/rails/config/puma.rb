# frozen_string_literal: true

require_relative "boot"

threads 5, 5
workers Integer(ENV.fetch("WEB_CONCURRENCY", 2))
bind "tcp://127.0.0.1:#{ENV.fetch('PORT', 3000)}"
preload_app!

# Runs the daemon, unless a deployment is configured.
plugin :sidefetch
