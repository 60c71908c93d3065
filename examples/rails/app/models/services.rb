# frozen_string_literal: true

# Where the sample web services of services/config.ru are.
module Services
  ORIGIN = ENV.fetch("SERVICES_URL", "http://127.0.0.1:4100")

  def self.url(path, **query) = ["#{ORIGIN}#{path}", query.to_query.presence].compact.join("?")

  def self.sample_articles = %w[tea markup missing].map { |name| url("/articles/#{name}") }
end
