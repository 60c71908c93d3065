# frozen_string_literal: true

require_relative "settings/url"

module Sidefetch
  # Reads the text of a setting as the daemon does, which tests/fixtures/settings.json holds both to.
  # An error names the variable, and quotes no text that could hold a password.
  module Settings
    NANOSECOND = 10r**-9
    UNITS = {
      %w[nanos nsec ns] => NANOSECOND, %w[usec us µs] => 10r**-6, %w[millis msec ms] => 0.001r,
      %w[seconds second secs sec s] => 1, %w[minutes minute mins min m] => 60, %w[hours hour hrs hr h] => 3600,
      %w[days day d] => 86_400, %w[weeks week wks wk w] => 604_800
    }.flat_map { |names, seconds| names.product([seconds]) }.to_h.freeze
    # White space may stand anywhere but inside a unit.
    SPAN = /(\d[\d ]*+(?:\. *+\d[\d ]*+)?)([a-zµ]++) *+/
    SWITCH = { %w[true yes on 1] => true, %w[false no off 0] => false }.freeze
    SERVER = %r{\A(?:\[(?<host>[^\]/@]+)\]|(?<host>[^\[:/@][^:/@]*))(?::(?<port>\d+)(?::(?<weight>\d+))?)?\z}
    SERVER_URL = %r{\Amemcached://(?:(?<login>.*)@)?(?<server>.*?)/*\z}
    AMQP_NUMBERS = /(?:\A|&)(?:heartbeat|frame_max|channel_max|connection_timeout)=([^&]*)/

    MemcacheServer = Struct.new(:host, :port, :weight, :login) do
      def to_s = "#{host}:#{port}"
      alias_method :inspect, :to_s
    end

    Broker = Struct.new(:scheme, :host, :port, :vhost, :user, :password, :query) do
      def inspect = "#{host}:#{port}"
    end

    class << self
      # As UTF-8 whatever the locale, without the Unicode white space at its ends.
      def trim(text) = String.new(text.to_s, encoding: "UTF-8").scrub[/[^[:space:]](?:.*[^[:space:]])?/m] || ""

      # In seconds.
      def duration(name, text)
        words = trim(text).downcase(:ascii).gsub(/[[:space:]]/, " ")
        spans = words.scan(SPAN).map { |amount, unit| span(amount.delete(" "), UNITS[unit]) }
        return spans.sum.to_f if words.match?(/\A#{SPAN}+\z/o) && spans.all? && spans.sum.between?(0.001r, 86_400)

        refuse(name, "a time from 1ms to 24h with its unit, such as 500ms or 60s, not #{text.inspect}")
      end

      def switch(name, text)
        SWITCH.each { |words, value| return value if words.include?(trim(text).downcase) }
        refuse(name, "true or false, not #{text.inspect}")
      end

      def namespace(name, text)
        trim(text)[/\A(?!amq(?:\.|\z))[\w.-]{1,100}\z/] ||
          refuse(name, "1 to 100 of A-Z a-z 0-9 _ - . and not start with the word amq, which RabbitMQ keeps")
      end

      def http_url(name, text)
        url = Url.parse(text, %w[http https])
        url && !url.host.empty? ? url : refuse(name, "a URL that starts with http:// or https://")
      end

      # By the letter a trailing slash names the empty vhost, which nobody means.
      def broker(name, text)
        url = Url.parse(text, %w[amqp amqps])
        if url.nil? || url.fragment? || !url.query.to_s.scan(AMQP_NUMBERS).flatten.all?(/\A\d+\z/)
          refuse(name, "amqp://USER:PASSWORD@HOST:PORT/VHOST or amqps://…, with special characters percent-encoded")
        end
        Broker.new(url.scheme, url.host[/.+/] || "localhost", url.port, Url.unescape(url.path[%r{/(.+)}, 1] || "/"),
                   url.user || "guest", url.password || "guest", url.query)
      end

      def memcache_servers(name, text)
        servers = trim(text).scan(/[^,\s]+/).map { |item| memcache_server(item) }
        servers.any? && servers.all? ? servers : refuse(name, "a list of host, host:port or host:port:weight")
      end

      private

      # The daemon takes a fraction only if it comes to whole nanoseconds, or to whole seconds from an hour up.
      def span(amount, unit)
        return if unit.nil? || (unit == NANOSECOND && amount.include?("."))

        seconds = amount.to_r * unit
        seconds if (seconds % (unit < 3600 ? NANOSECOND : 1)).zero?
      end

      def memcache_server(item)
        login, item = SERVER_URL.match(item)&.captures || [nil, item]
        return unless (parts = SERVER.match(item))

        numbers = [parts[:port] || 11_211, parts[:weight] || 1].map(&:to_i)
        MemcacheServer.new(parts[:host], *numbers, user_and_password(login)) if numbers.all?(1..65_535)
      end

      def user_and_password(login) = (login.split(":", 2).map { |part| Url.unescape(part) } if login&.include?(":"))

      def refuse(name, wanted) = raise(ConfigurationError, "#{name} must be #{wanted}")
    end
  end
end
