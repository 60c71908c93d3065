# frozen_string_literal: true

require "digest"
require "socket"

module Sidefetch
  # Notices a wait that moves between machines which each have a daemon and a store of their own.
  module Machine
    SEVERAL = "several"
    # The default URL is one, and stands for an app's own daemon too.
    LOOPBACK = %r{\Ahttp://(127\.[\d.]+|localhost|\[::1\])(:|/|\z)}
    ADVICE = "Sidefetch: a poll came for a page of another machine, which has a daemon and a store of its own, so " \
             "the call is made again here. Set SIDEFETCH_REDIS_URL to make the machines work as one."

    class << self
      # Whether a request that was published on +machine+ may be unknown to this one's daemon.
      def elsewhere?(machine) = !machine.nil? && machine != id

      # What to remember of a request that was on +machine+, and has now been looked for here.
      def after(machine)
        return id unless elsewhere?(machine)

        Sidefetch.config.logger.warn(ADVICE) unless machine == SEVERAL || id.nil?
        SEVERAL if id
      end

      private

      # Nil where all machines share a store.
      def id
        config = Sidefetch.config
        return if config.redis_url || config.servers? || !config.url.to_s.match?(LOOPBACK)

        Digest::SHA256.hexdigest([Socket.gethostname, config.own_daemon? ? config.app.root : config.url].join)[0, 8]
      end
    end
  end
end
