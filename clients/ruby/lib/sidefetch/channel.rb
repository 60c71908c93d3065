# frozen_string_literal: true

module Sidefetch
  # Names of the Pusher channels on which pages are hinted.
  module Channel
    LEGAL = /\A[A-Za-z0-9_\-=@,.;]{1,164}\z/
    GENERATED = /\Acache-sidefetch-\h{32}\z/

    # A cache- channel replays its last hint, so a page that subscribes late misses nothing.
    def self.generate = "cache-sidefetch-#{SecureRandom.hex(16)}"

    def self.generated?(name) = name.is_a?(String) && GENERATED.match?(name.b)

    def self.check(name)
      return name if name.is_a?(String) && LEGAL.match?(name.b)

      raise ArgumentError, "channel must be 1 to 164 of A-Z a-z 0-9 _ - = @ , . ; not #{name.inspect}"
    end
  end
end
