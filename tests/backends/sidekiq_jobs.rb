# frozen_string_literal: true

require "sidekiq"

# Counts its runs, and queues the next until `last`.
class ChainJob
  include Sidekiq::Worker

  def perform(number, last)
    Sidekiq.redis { |redis| redis.incr("jobs-run") }
    self.class.perform_async(number + 1, last) if number < last
  end
end

Sidekiq.configure_server do |config|
  config.on(:startup) { ChainJob.perform_async(1, Integer(ENV.fetch("JOBS"))) }
end
