# frozen_string_literal: true

require "minitest/autorun"
require "stringio"

module Minitest
  class Test
    # Sets some settings for the length of the block.
    def with_config(**settings)
      before = settings.to_h { |name, _| [name, Sidefetch.config.public_send(name)] }
      assign(settings)
      yield
    ensure
      assign(before)
    end

    def eventually(what, seconds = 20)
      deadline = Sidefetch::Clock.seconds + seconds
      until (value = yield)
        flunk "waited #{seconds} s for #{what}" if Sidefetch::Clock.seconds > deadline
        sleep 0.02
      end
      value
    end

    private

    def assign(settings)
      Sidefetch.configure { |config| settings.each { |name, value| config.public_send(:"#{name}=", value) } }
    end
  end
end
