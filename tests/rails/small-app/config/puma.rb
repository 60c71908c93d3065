# frozen_string_literal: true

bind "tcp://127.0.0.1:#{ENV.fetch('PORT')}"
bind ENV.fetch("ALSO_BIND") if ENV.key?("ALSO_BIND")
threads 5, 5
workers Integer(ENV.fetch("WEB_CONCURRENCY", 0))
preload_app!(ENV.key?("PRELOAD"))
plugin :sidefetch
