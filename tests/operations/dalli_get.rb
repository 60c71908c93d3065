# frozen_string_literal: true

# Usage: ruby dalli_get.rb SERVERS KEY...
# Prints, as a JSON array, the value that stock Dalli finds for each key.
require "dalli"
require "json"

Dalli.logger.level = Logger::FATAL
servers, *keys = ARGV
client = Dalli::Client.new(servers.split(","), socket_timeout: 10)
puts JSON.generate(keys.map { |key| client.get(key) })
