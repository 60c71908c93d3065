# frozen_string_literal: true

class ForecastsController < ActionController::API
  def show
    result = Sidefetch.get(Services.url("/forecast", city: params[:city].to_s), ticket: params[:ticket])
    return render json: result.json if result.ok?

    render json: result, status: result.pending? ? :accepted : :bad_gateway
  end
end
