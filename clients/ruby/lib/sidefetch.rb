# frozen_string_literal: true

require "json"
require "openssl"
require "securerandom"

%w[
  version errors clock events configuration channel checks key request lookup record answer reply charset result
  log machine seal request_times wait test_transport pusher browser_connection transports client
].each { |name| require_relative "sidefetch/#{name}" }

# Asks web services through the Sidefetch daemon, without waiting for them.
module Sidefetch
  autoload :InlineTransport, File.expand_path("sidefetch/inline_transport", __dir__)

  @config = Configuration.new
  @lock = Mutex.new

  class << self
    attr_reader :config

    def configure
      yield config
      @lock.synchronize { @client_pid = nil }
    end

    # Returns a Result at once, or after up to +wait:+ seconds.
    def get(url, wait: nil, ticket: nil, **fields)
      client.ask([Request.new(url, **fields)], wait:, ticket:).first
    end

    # Needs <tt>idempotent: true</tt>, since the call may be shared, repeated or answered from the store.
    def post(url, **options)
      get(url, **options, method: :post)
    end

    # Takes URLs, or hashes of +url:+ and fields, and reads the store once. +fields+ apply to all.
    def get_many(requests, wait: nil, ticket: nil, **fields)
      raise ArgumentError, "get_many takes an Array, not #{requests.class}" unless requests.is_a?(Array)

      client.ask(requests.map { |item| Request.from(item, fields) }, wait:, ticket:)
    end

    # Deletes the stored answer. Returns false if that could not be confirmed.
    def forget(url, **fields)
      client.forget(Request.new(url, **fields))
    end

    # Tells the page on +channel+ to poll. Returns false if the hint was not taken.
    def hint(channel)
      client.hint(Channel.check(channel))
    end

    # Waits for what is still being sent. Only a process that ends with <tt>exit!</tt> needs to call it.
    def flush(seconds = Transports::FLUSH_SECONDS)
      @client_pid != Process.pid || @client.flush(seconds)
    end

    # The origins that a Content-Security-Policy must list in +connect-src+.
    def connect_sources
      BrowserConnection.new(config).origins
    end

    # A forked child has the parent's sockets and none of its threads, so it starts afresh.
    def client
      @lock.synchronize do
        unless @client_pid == Process.pid
          @client = Client.new(Transports.build(config))
          @client_pid = Process.pid
        end
        @client
      end
    end
  end
end

require_relative "sidefetch/engine" if defined?(Rails::Railtie)
