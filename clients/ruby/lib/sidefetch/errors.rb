# frozen_string_literal: true

module Sidefetch
  class Error < StandardError; end

  # A setting is missing or wrong. The message names it.
  class ConfigurationError < Error; end

  # A hole that belongs to one visitor was put where others would get it.
  class PrivateHoleError < Error; end

  # memcached, the gateway or Pusher did not answer in time. Callers never see it: they get a pending result.
  class Unavailable < Error; end

  # Ends an attempt to render a fragment that read a pending result. It is not a StandardError, so that an app's
  # +rescue+ does not take waiting for a failure, and show or cache it as one.
  class Waiting < Exception # rubocop:disable Lint/InheritException
    def initialize(message = "The answer has not arrived, so the fragment will be rendered again") = super
  end

  # The body of a result that has none was read: a failure's, or outside a fragment a pending one's.
  class NoAnswer < Error
    attr_reader :result

    # Action View wraps whatever a template raises.
    def self.behind(error)
      error = error.cause until error.nil? || error.is_a?(self)
      error
    end

    def initialize(result)
      @result = result
      super(result.pending? ? "The answer has not arrived: check pending? first" : "The call failed: #{result.error}")
    end
  end
end
