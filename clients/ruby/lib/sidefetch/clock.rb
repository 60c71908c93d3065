# frozen_string_literal: true

module Sidefetch
  # The system's clocks, which +travel_to+ and Timecop leave alone, as they leave the daemon's.
  module Clock
    def self.unix_ms = Process.clock_gettime(Process::CLOCK_REALTIME, :millisecond)

    def self.seconds = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  end
end
