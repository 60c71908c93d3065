# frozen_string_literal: true

require_relative "inline_call"

module Sidefetch
  # Makes each call at once, on the caller's thread and with Net::HTTP, where WebMock and VCR see it. For tests only.
  class InlineTransport < TestTransport
    def initialize(_config = nil)
      super
      return unless defined?(::Rails.env) && ::Rails.env.production?

      raise ConfigurationError, "The inline transport is for tests: it blocks the page, and guards no address"
    end

    # A page's repeats share a call, as they do in the daemon. Nothing is kept for the next page, or the next test.
    def reply(lookup)
      channel, records = @page
      @page = [lookup.channel, records = {}] unless records && lookup.channel && channel == lookup.channel
      record = records[lookup.request.digest] ||= InlineCall.new(lookup).record
      Reply.new(state: record.state, record:)
    end

    def forget(request)
      @page&.last&.delete(request.digest)
      true
    end
  end
end
