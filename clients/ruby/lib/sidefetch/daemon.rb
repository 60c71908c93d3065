# frozen_string_literal: true

%w[address_file environment program supervisor].each { |name| require_relative "daemon/#{name}" }

module Sidefetch
  # The daemon that a Rails app runs for itself where no deployment is configured. `plugin :sidefetch` starts it.
  module Daemon
    # What the engine knows of the app. +secret+ is a lambda, since secret_key_base is not there during every task.
    App = Struct.new(:root, :environment, :secret, keyword_init: true) do
      # Not in storage/, which containers share while each has a loopback of its own.
      def address_file = AddressFile.new(File.join(root, "tmp/pids/sidefetch-#{environment}.url"))
    end

    class << self
      # Runs the daemon until this process ends. Returns false where a deployment is configured.
      def start
        config = Sidefetch.config
        return false unless config.own_daemon?

        stop
        @supervisor = Supervisor.new(Program.path, Environment.build(config, config.app), config.app.address_file)
        @supervisor.start
        at_exit { stop }
        true
      end

      def stop
        @supervisor&.stop
        @supervisor = nil
      end
    end
  end
end
