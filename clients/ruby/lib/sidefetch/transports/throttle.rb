# frozen_string_literal: true

module Sidefetch
  module Transports
    # Allows each key once in so many seconds. Past MAX_KEYS it forgets the oldest.
    class Throttle
      MAX_KEYS = 1000

      def initialize(seconds)
        @seconds = seconds
        @allowed_at = {}
        @lock = Mutex.new
      end

      def allow?(key)
        @lock.synchronize do
          next false if @allowed_at.key?(key) && Clock.seconds - @allowed_at[key] < @seconds

          @allowed_at.shift if @allowed_at.delete(key).nil? && @allowed_at.size >= MAX_KEYS
          @allowed_at[key] = Clock.seconds
          true
        end
      end
    end
  end
end
